"""All that is there only so that the programs and files of earlier releases keep working."""
