load_from:
  - python_module:
      module_name: dq_assets.demo_definitions
      location_name: dq-assets
