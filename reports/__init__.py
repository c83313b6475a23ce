"""From result files to tables, figures and one HTML page. Nothing here imports torch."""
