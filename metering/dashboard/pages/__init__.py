"""One module to a noun. Each declares its screens with `routing.screen`."""
