"""Usage that did not pass the proxy, imported as events. An event is entered once, however often it is sent."""
