"""From suite files to a plan, to runs, to result files."""
