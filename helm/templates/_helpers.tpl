{{- define "muaz.name" -}}
{{ .Values.fullnameOverride | default .Release.Name }}
{{- end }}

{{/* The same rule as the hub's, for {scope}. */}}
{{- define "muaz.dnsName" -}}
{{- $slug := regexReplaceAll "[^a-zA-Z0-9]+" . "-" | lower | trunc 20 | trimAll "-" -}}
{{ printf "%s-%s" $slug (sha256sum . | trunc 20) | trimPrefix "-" }}
{{- end }}

{{/* These three give text or nothing. */}}
{{- define "muaz.database" -}}
{{ or .Values.store.url .Values.store.secret }}
{{- end }}

{{- define "muaz.upstream" -}}
{{- if .Values.hub.podEach -}}
http://{{ include "muaz.name" . }}-{scope}.{{ .Release.Namespace }}.svc
{{- else -}}
{{ .Values.hub.upstream }}
{{- end }}
{{- end }}

{{- define "muaz.replicated" -}}
{{ if and (eq .Values.mode "hub") (or .Values.hub.autoscaling.enabled (gt (int .Values.hub.replicas) 1)) }}yes{{ end }}
{{- end }}

{{/*
A unit is one thing to run: the gateway, the hub or a tenant. Every template works from this description of it.
`volumes` says, for each that it has, whether it is a claim.
*/}}
{{- define "muaz.front" -}}
{{- $v := .Values -}}
name: {{ include "muaz.name" . | quote }}
role: {{ $v.mode }}
scope: {{ ternary $v.scope "" (eq $v.mode "gateway") | quote }}
keysSecret: {{ $v.keysSecret | quote }}
storeSecret: {{ $v.store.secret | quote }}
serviceAccountName: {{ $v.serviceAccountName | quote }}
publicUrl: {{ $v.publicUrl | quote }}
exposed: true
volumes:
  {{- /* A gateway on a database still keeps its token there. */}}
  data: {{ and $v.persistence.enabled (or (eq $v.mode "gateway") (not (include "muaz.database" .))) }}
  {{- if not (and (eq $v.mode "hub") (include "muaz.upstream" .)) }}
  workspace: {{ $v.persistence.enabled }}
  {{- end }}
{{- end }}

{{- define "muaz.tenant" -}}
{{- $v := .root.Values -}}
{{- $dns := include "muaz.dnsName" .tenant.scope -}}
{{- $name := printf "%s-%s" (include "muaz.name" .root) $dns -}}
name: {{ $name | quote }}
role: tenant
scope: {{ .tenant.scope | quote }}
keysSecret: {{ .tenant.keysSecret | default $name | quote }}
keysAreOptional: {{ not (or .tenant.keysSecret (include "muaz.database" .root)) }}
storeSecret: {{ .tenant.storeSecret | default $v.store.secret | quote }}
serviceAccountName: {{ .tenant.serviceAccountName | default "" | quote }}
publicUrl: {{ replace "{scope}" $dns $v.publicUrl | quote }}
exposed: {{ eq $v.mode "tenants" }}
knative: {{ $v.knative.enabled }}
volumes:
  data: {{ and $v.persistence.enabled (eq $v.mode "tenants") (not $v.knative.enabled) }}
  workspace: {{ $v.persistence.enabled }}
{{- end }}

{{- define "muaz.units" -}}
{{- $units := list -}}
{{- if ne .Values.mode "tenants" -}}
  {{- $units = append $units (include "muaz.front" . | fromYaml) -}}
{{- end -}}
{{- range .Values.tenants -}}
  {{- $units = append $units (include "muaz.tenant" (dict "root" $ "tenant" .) | fromYaml) -}}
{{- end -}}
{{ toJson $units }}
{{- end }}

{{/* The rest take a `root` and a `unit`. */}}
{{- define "muaz.selector" -}}
app.kubernetes.io/name: muaz
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .unit.role }}
muaz/unit: {{ .unit.name | quote }}
{{- end }}

{{- define "muaz.metadata" -}}
name: {{ .unit.name | quote }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "muaz.selector" . | nindent 2 }}
{{- end }}

{{/* Pins and defaults are read at start, so a change must replace the pods. */}}
{{- define "muaz.podAnnotations" -}}
{{- $sum := list .root.Values.pins .root.Values.defaults | toJson | sha256sum -}}
{{ merge (dict "muaz/settings" $sum) .root.Values.podAnnotations | toYaml }}
{{- end }}
