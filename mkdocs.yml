site_name: napari-tira
site_description: MSI, TMB and other yes/no labels from H&E whole-slide images
site_dir: .site
# Links name files, so that the built site can be read from disk without a server.
use_directory_urls: false

nav:
  - Start: index.md
  - concepts.md
  - troubleshooting.md
  - Score slides:
      - guide.md
      - commands.md
      - python.md
      - qupath.md
      - clusters.md
  - Build a model:
      - training.md
      - encoders.md
      - evaluation.md
      - studies.md
  - Reference:
      - api.md
      - files.md
      - slides.md
      - method.md
      - starter-model.md
      - performance.md
      - development.md

# With --strict, each of these warnings fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # The theme's own fonts would be fetched from the web.
  features: [navigation.sections, content.code.copy]

markdown_extensions:
  - admonition
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            allow_inspection: false  # Read the source, and never import it: torch takes seconds.
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
