site_name: Reqward
use_directory_urls: false # so that site/ can be read from disk
theme:
  name: material
  font: false # fonts would come from another host
  features: [navigation.sections, content.code.copy]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - attr_list
  - mkdocs-click
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            separate_signature: true
            show_signature_annotations: true
            merge_init_into_class: true
nav:
  - Start in five minutes: index.md
  - From equations to C:
      - Tutorial: tutorial.md
      - Write a datasheet's requirements: datasheet.md
      - What a proof means: proofs.md
      - Review a proof: review.md
      - The C code: c.md
      - From logs to a microcontroller: hardware.md
      - Fit a plant to logs: fit.md
  - Reinforcement learning:
      - Use your own environment and model: own-environment.md
      - Choose a reward: rewards.md
      - Training and repair: training.md
      - Test a policy that has no plant: testing.md
      - Compare rewards in a study: studies.md
      - Learn a task in stages: machines.md
      - Train a team of robots: symbolic.md
  - Networks:
      - Verify a network: verify.md
      - Explain a policy: explain.md
      - Which networks are read: networks.md
      - DRLP: drlp.md
      - VNN-LIB and VNN-COMP: vnnlib.md
  - On a robot:
      - The Python runtime: runtime.md
      - ROS 2: ros.md
      - Score a log or a bag: logs.md
  - Reference:
      - Glossary: glossary.md
      - Task files: tasks.md
      - Commands: usage.md
      - Python: api.md
      - Limits and recovery: limits.md
      - The HPRS tasks: hprs.md
      - Driving: driving.md
      - Planning environments: planning.md
      - Benchmarks: benchmarks.md
  - Development:
      - Contributing: contributing.md
      - Architecture: architecture.md
  - Moving from:
      - auto-shaping: from-auto-shaping.md
      - Reinfier: from-reinfier.md
      - PyCRM: from-pycrm.md
      - irl-gym: from-irl-gym.md
      - CLIPS-Executive: from-clips-executive.md
