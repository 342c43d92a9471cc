# Builds the manual: `mkdocs build --strict` writes it to build/site, and `mkdocs serve` shows it.
# The navigation is the list of pages in docs/index.md.
site_name: gpuzarr
site_description: Error-bounded compression of scientific arrays into Zarr, on GPUs and CPUs
site_dir: build/site
use_directory_urls: false # so that the pages also open from a folder, with no server
exclude_docs: /hooks/
not_in_nav: /repository/
watch: [gpuzarr]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # the theme's own fonts would be fetched from the network
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [manual.css]

hooks:
  - docs/hooks/repository.py
  - docs/hooks/navigation.py
  - docs/hooks/commands.py
  - docs/hooks/completeness.py

markdown_extensions:
  - def_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # A heading gets the anchor that a git host gives it.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: { warn_missing_types: false }
            docstring_section_style: list
            filters: ["!^_"]
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
