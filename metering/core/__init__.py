"""Settings, money, time, text and errors. Every other package builds on these."""
