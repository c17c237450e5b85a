site_name: shardwright
site_description: Write, check and read sharded TFRecords.
site_dir: build/site
use_directory_urls: false  # So the pages also open straight from the disk.
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: |
  repository/
watch: [README.md, examples]

nav:
  - Home: index.md
  - Installing: install.md
  - Tutorial: tutorial.md
  - Writing a dataset:
      - Converting: converting.md
      - Sources: sources.md
      - Your own code: steps.md
      - Large conversions: scale.md
  - Reading a dataset:
      - Reading: reading.md
      - Transforms: transforms.md
      - Training: training.md
  - Keeping a dataset:
      - Inspecting and validating: validating.md
      - Changing: changing.md
      - Other tools: foreign.md
  - Examples: repository/examples.md
  - Reference:
      - Python: api.md
      - Commands: commands.md
      - The stored format: format.md
      - Limits: limits.md
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md
      - Developing: developing.md
      - Changes: repository/CHANGELOG.md.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # Web fonts would need the network.
  features: [content.code.copy, navigation.footer, navigation.sections, toc.integrate]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
extra_css: [site.css]

markdown_extensions:
  - attr_list
  - pymdownx.highlight: {pygments_lang_class: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
