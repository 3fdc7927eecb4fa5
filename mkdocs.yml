site_name: spinezoo
site_description: Spine segmentation in MRI and CT with small Keras models, fast on a plain CPU
theme:
  name: readthedocs
  highlightjs: false

nav:
  - Getting started: index.md
  - How-to guides:
      - Segmentation: segmenting.md
      - Input formats: inputs.md
      - DICOM: dicom.md
      - Results: results.md
      - Measurements: measurements.md
      - Cohorts: cohorts.md
      - Training and fine-tuning: training.md
      - Bootstrapping labels: bootstrap.md
      - Evaluation: evaluation.md
      - Weights: weights.md
      - ONNX export: export.md
  - Reference:
      - Python API: api.md
      - Command line: command-line.md
      - Released models: models.md
      - Speed and memory: speed.md
      - Papers: papers.md

# With --strict, each of these fails the build.
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_options:
              warn_missing_types: false
              # One entry may describe several parameters, as in "images, masks: ...".
              warn_unknown_params: false
            separate_signature: true
            show_signature_annotations: true
            show_source: false
            show_root_toc_entry: false
            filters: ["!^_"]
