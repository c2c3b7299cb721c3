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
  name: readthedocs
  highlightjs: false  # so that the pages load nothing from elsewhere
  navigation_depth: 2

extra_css:
  - docs/site.css

markdown_extensions:
  - toc:
      permalink: true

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
