{{- $job := .Values.job }}
{{- if $job.command }}
{{- /* A lookup finds something only where Helm is about to change a cluster. */}}
{{- if lookup "v1" "ConfigMap" .Release.Namespace "" }}
  {{- fail "a Job is no part of a release, or each upgrade would repeat it: pipe `helm template` to `kubectl create`" }}
{{- end }}
{{- $scope := $job.scope | default (ternary .Values.scope "" (eq .Values.mode "gateway")) | required "a Job needs job.scope" }}
{{- $unit := include "muaz.front" . | fromYaml }}
{{- $tenant := dict "scope" $scope "serviceAccountName" .Values.serviceAccountName }}
{{- $listed := false }}
{{- range .Values.tenants }}
  {{- if eq .scope $scope }}{{ $tenant = . }}{{ $listed = true }}{{ end }}
{{- end }}
{{- /* A tenant's Job runs as its pod does. Behind the hub, one that has left the list is reached as the hub reaches it. */}}
{{- if or $listed (eq .Values.mode "tenants") }}
  {{- $unit = include "muaz.tenant" (dict "root" . "tenant" $tenant) | fromYaml }}
{{- end }}
{{- $_ := set $unit "scope" $scope }}
{{- $args := list $job.command }}
{{- if eq $job.command "purge-scope" }}
  {{- if and $job.confirm (ne $job.confirm $scope) }}{{ fail "job.confirm is not the scope's name" }}{{ end }}
  {{- $args = append $args (ternary "--dry-run" "--yes" (empty $job.confirm)) }}
  {{- $_ := set $unit "keysSecret" "" }}
{{- end }}
apiVersion: batch/v1
kind: Job
metadata:
  generateName: {{ include "muaz.name" . | trunc 40 }}-{{ $job.command }}-
  namespace: {{ .Release.Namespace | quote }}
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 604800
  template:
    metadata:
      labels:
        app.kubernetes.io/name: muaz
        app.kubernetes.io/instance: {{ .Release.Name | quote }}
        app.kubernetes.io/component: job
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      restartPolicy: Never
      {{- if not .Values.podSpec.affinity }}
      {{- /* A ReadWriteOnce claim can be shared only on one node. */}}
      affinity:
        podAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {muaz/unit: {{ quote $unit.name }}}
      {{- end }}
      {{- include "muaz.pod" (dict "root" . "unit" $unit "args" $args) | nindent 6 }}
{{- end }}
