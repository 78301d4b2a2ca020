name: code-review
description: Reviews a change for bugs and security faults side by side, then checks and merges the findings
steps:
  - {id: bugs, agent: review-bugs, input: "{{ input }}"}
  - {id: security, agent: review-security, input: "{{ input }}"}
  - id: report
    agent: review-report
    needs: [bugs, security]
    input: |
      <bug-findings>
      {{ steps.bugs }}
      </bug-findings>

      <security-findings>
      {{ steps.security }}
      </security-findings>

      <change>
      {{ input }}
      </change>
