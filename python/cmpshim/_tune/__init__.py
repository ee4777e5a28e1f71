"""Makes the calls that `cmpshim tune` and `cmpshim bench` want measured, in the Python of the application."""
