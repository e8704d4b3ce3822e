"""jaxcell in napari. It calls only what `import jaxcell` offers."""
