"""What a request used: its counts, and the table of units that they are priced in."""
