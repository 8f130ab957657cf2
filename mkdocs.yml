site_name: keras_sparse
strict: true
theme: readthedocs
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            merge_init_into_class: true
nav:
  - index.md
  - Jobs:
      - few_labels.md
      - signals.md
      - embeddings.md
      - restoring.md
      - tables.md
      - layers.md
      - papers.md
  - Reference:
      - choosing.md
      - coders.md
      - dictionaries.md
      - stacks.md
      - transfer.md
      - tuning.md
      - data.md
      - sklearn.md
      - devices.md
      - troubleshooting.md
      - api.md
  - Background:
      - results.md
      - speed.md
      - mathematics.md
      - architecture.md
