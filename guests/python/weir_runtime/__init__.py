"""What runs an author's function inside a component. Authors import only `weir`."""
