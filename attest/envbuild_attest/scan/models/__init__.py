"""Finding models by their content. Nothing here loads one."""
