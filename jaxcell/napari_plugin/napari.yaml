name: jaxcell
display_name: jaxcell
contributions:
  commands:
    - id: jaxcell.read
      title: Open an image, or cells with their image
      python_name: jaxcell.napari_plugin.reader:get_reader
    - id: jaxcell.panel
      title: Detect, correct and train
      python_name: jaxcell.napari_plugin.panel:Panel
  readers:
    - command: jaxcell.read
      accepts_directories: true
      filename_patterns: [
        "*.csv", "*.parquet", "*.marker", "*.apo", "*.xml", "*.roi", "*.geojson",
        "*.tif", "*.tiff", "*.svs", "*.zarr", "*.n5", "*.ims", "*.h5", "*.czi", "*.nii", "*.nii.gz", "*.nrrd",
      ]
  widgets:
    - command: jaxcell.panel
      display_name: Detect, correct and train
