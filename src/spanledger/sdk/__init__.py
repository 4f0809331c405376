"""What runs inside an application."""
