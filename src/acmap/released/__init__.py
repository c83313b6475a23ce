"""What only programs and files of earlier releases need."""
