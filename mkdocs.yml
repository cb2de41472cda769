site_name: anygpu
site_description: Run ONNX models on any GPU through WebGPU, behind onnxruntime's API
site_dir: build/site
use_directory_urls: false # so that the built pages also open from the disk

# It adds the README and the other files that pages link to, and takes the navigation from the README's table.
hooks: [scripts/site_pages.py]

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme: { name: readthedocs, highlightjs: false }
extra_css: [site.css]

markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight: { noclasses: true }
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
            # Private names, and those whose docstrings say that they may change in any release.
            filters:
              - "!^_"
              - "!^(bindings|chosen_providers|compiled_model|contents|dimension_overrides|on_device|supplied)$"
