{{- range $unit := include "muaz.units" . | fromJsonArray }}
{{- if and $.Values.ingress.enabled $unit.exposed }}
{{- $url := urlParse $unit.publicUrl }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "muaz.metadata" (dict "root" $ "unit" $unit) | nindent 2 }}
  annotations: {{ toJson $.Values.ingress.annotations }}
spec:
  {{- with $.Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $.Values.ingress.tlsSecret }}
  tls:
    - {secretName: {{ quote . }}, hosts: [{{ quote $url.hostname }}]}
  {{- end }}
  rules:
    - host: {{ quote $url.hostname }}
      http:
        paths:
          - path: {{ trimSuffix "/" $url.path | default "/" | quote }}
            pathType: Prefix
            backend:
              service: {name: {{ $unit.name }}, port: {name: http}}
{{- end }}
{{- end }}
