prompt: A sample.
network: none
tools:
  default: off
  built_in: {list_dir: off, search: off, edit_file: off, patch_file: off}
