name: napari-tira
display_name: TIRA
visibility: public
categories: ["Image Processing", "Visualization", "IO"]
contributions:
  commands:
    - id: napari-tira.get_reader
      title: Open a whole-slide image
      python_name: napari_tira.layers.reader:get_reader
    - id: napari-tira.panel
      title: Open the TIRA panel
      python_name: napari_tira.widgets.panel:TiraPanel
    - id: napari-tira.synthetic_sample
      title: Draw the synthetic slide
      python_name: napari_tira.demo.samples:synthetic_sample
    - id: napari-tira.msi_sample
      title: Download TCGA-D5-6930
      python_name: napari_tira.demo.samples:msi_sample
    - id: napari-tira.mss_sample
      title: Download TCGA-A6-5667
      python_name: napari_tira.demo.samples:mss_sample
  readers:
    - command: napari-tira.get_reader
      # napari offers a reader by these patterns alone, so they leave out pictures and folders.
      filename_patterns:
        ["*.svs", "*.ndpi", "*.mrxs", "*.scn", "*.bif", "*.vms", "*.vmu", "*.svslide", "*.dcm",
         "*.dicom", "*.czi", "*.avs", "*.tif", "*.tiff", "*.btf", "*.tf2", "*.tf8", "*.ptif",
         "*.ptiff", "*.qptiff"]
  widgets:
    - command: napari-tira.panel
      display_name: MSI and TMB
  sample_data:
    - key: synthetic
      display_name: Synthetic slide (not real tissue)
      command: napari-tira.synthetic_sample
    - key: tcga-d5-6930
      display_name: TCGA-D5-6930, colon, MSI-H (141 MB download)
      command: napari-tira.msi_sample
    - key: tcga-a6-5667
      display_name: TCGA-A6-5667, colon, MSS (85 MB download)
      command: napari-tira.mss_sample
