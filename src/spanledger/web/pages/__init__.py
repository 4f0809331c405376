"""One module for each section. A page is a function of a `Visit`, and gives a `View` or a `Reply`."""
