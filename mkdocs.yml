# `make docs` builds this into site/. tools/website.py adds the pages that are not in docs/.
site_name: graphad
hooks: [tools/website.py]
watch: [README.md, CHANGELOG.md]

theme:
  name: material
  font: false # the site loads nothing from other hosts
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
extra:
  generator: false
extra_css: [site.css]

plugins:
  - search:
      separator: '[\s\-.,:;=()\[\]]+' # so that `jacobian` finds `Model.jacobian(data)`

markdown_extensions:
  - attr_list
  - pymdownx.highlight: {pygments_lang_class: true}
  - pymdownx.superfences
  - toc: {permalink: true}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Getting started:
      - tutorial.md
      - installing.md
      - From PyTorch, JAX or Flux: switching.md
  - Tasks:
      - data.md
      - training.md
      - optimizers.md
      - recipes.md
      - fitting.md
      - Sampling posteriors: sampling.md
      - Differential equations: equations.md
      - derivatives.md
      - custom-ops.md
      - The doctor: doctor.md
      - hooks.md
      - pictures.md
      - numpy.md
      - pytorch.md
      - Pretrained weights: pretrained.md
      - onnx.md
      - editing.md
      - Architecture search: search.md
      - distributed.md
      - gpu.md
  - Reference:
      - language.md
      - python.md
      - ops.md
      - command-line.md
      - API: [] # tools/website.py fills this in
      - performance.md
      - limits.md
      - compatibility.md
  - Project:
      - changelog.md
      - architecture.md
      - examples.md
      - Licence: licence.md
