site_name: mtlmnn
site_description: Multi-task metric learning, classification and regression for related tasks
site_dir: build/site
strict: true
hooks:
  - scripts/site_files.py

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # so that the pages load nothing from elsewhere
  features: [content.code.copy, navigation.footer, search.highlight]

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 2

nav:
  - Overview: README.md
  - docs/guide.md
  - docs/data.md
  - docs/tuning.md
  - docs/explaining.md
  - docs/command-line.md
  - docs/serving.md
  - docs/distances.md
  - docs/measurements.md
  - docs/methods.md
  - docs/file-formats.md
  - docs/reference.md
  - CHANGELOG.md
  - CONTRIBUTING.md
  - bench/README.md

not_in_nav: /bench/results/
