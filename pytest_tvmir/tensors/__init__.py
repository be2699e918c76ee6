"""Arrays and their comparison, with numpy. Nothing here knows of TVM or of a frontend."""
