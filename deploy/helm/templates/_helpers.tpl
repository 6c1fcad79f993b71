{{- define "mr.name" -}}
{{ .Release.Name | trunc 40 | trimSuffix "-" }}
{{- end }}

{{- define "mr.rms" -}}
{{ ternary (int .Values.rm.replicas) 1 (not (empty .Values.database.url)) }}
{{- end }}

{{/* Every RM, for --rm. */}}
{{- define "mr.addresses" -}}
{{- $name := include "mr.name" . -}}
{{- range $number := until (int (include "mr.rms" .)) -}}
{{ if $number }},{{ end }}{{ $name }}-rm-{{ $number }}.{{ $name }}-rm.{{ $.Release.Namespace }}.svc:8032
{{- end }}
{{- end }}

{{- define "mr.tokenSecret" -}}
{{ .Values.tokenSecret | default (printf "%s-token" (include "mr.name" .)) }}
{{- end }}

{{/* What the pods of both kinds have. */}}
{{- define "mr.pod" -}}
# A task could read it.
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
{{- end }}

{{- define "mr.image" -}}
image: {{ required "set image to one that you have built from deploy/Dockerfile" .Values.image | quote }}
{{- end }}

{{/* It ends in the list of variables, to which a pod adds its own. */}}
{{- define "mr.environment" -}}
{{- with .Values.environmentSecrets }}
envFrom:
  {{- range . }}
  - secretRef: { name: {{ quote . }} }
  {{- end }}
{{- end }}
env:
  - name: MR_TOKEN
    valueFrom:
      secretKeyRef: { name: {{ include "mr.tokenSecret" . | quote }}, key: token }
  - { name: MR_RM, value: {{ include "mr.addresses" . | quote }} }
{{- end }}

{{- define "mr.volumes" -}}
- name: settings
  configMap: { name: {{ include "mr.name" . }}-settings }
{{- if not .Values.store.url }}
- name: store
  persistentVolumeClaim: { claimName: {{ .Values.store.claim | default (printf "%s-store" (include "mr.name" .)) | quote }} }
{{- end }}
{{- end }}

{{- define "mr.mounts" -}}
- { name: settings, mountPath: /etc/mr-settings, readOnly: true }
{{- if not .Values.store.url }}
- { name: store, mountPath: /var/lib/mr/store }
{{- end }}
{{- end }}
