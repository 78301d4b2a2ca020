name: coding
description: Makes a change in the repository and proves that it works
prompt_file: prompts/coding.md
tools:
  built_in:
    # Exact commands only: with options of the model's choosing, git can write files and run programs.
    shell:
      level: ask
      allow_when:
        - git status
        - git status --short
        - git diff
        - git diff --stat
        - git diff --staged
        - git log --oneline -20
skills:
  allow: [verify-and-debug]
max_steps: 200
