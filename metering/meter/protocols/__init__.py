"""One module for each protocol: its request, its answer and its errors. Its paths are in `meter/route_table/`."""
