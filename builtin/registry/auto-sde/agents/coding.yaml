name: coding
description: Makes a change in the repository and proves that it works
prompt_file: prompts/coding.md
skills:
  allow: [verify-and-debug]
max_steps: 200
