"""What is written for others to read: briefs for agents; the pane and the report for people."""
