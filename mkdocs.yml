site_name: sayso
site_dir: build/site
theme:
  name: readthedocs
  highlightjs: false  # it would load a script from another site
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - tutorial.md
  - Asking: [schemas.md, deciding.md, extracting.md, generating.md, sql.md]
  - Improving: [teaching.md, fitting.md, encoders.md]
  - Running: [labelling.md, tables.md, ray.md, serving.md, exporting.md]
  - Models: [checkpoints.md, runtimes.md, own-runtime.md]
  - Reference:
      - reference/python.md
      - reference/commands.md
      - reference/routes.md
      - formats.md
      - benchmarks.md
      - how-it-works.md
