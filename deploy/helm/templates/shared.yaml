{{- $name := include "mr.name" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-settings
data:
  rm.toml: {{ toJson .Values.rm.config }}
  nm.toml: {{ toJson .Values.nodes.config }}
{{- if not .Values.tokenSecret }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-token
  annotations: { helm.sh/resource-policy: keep }
data:
  token: {{ lookup "v1" "Secret" .Release.Namespace (printf "%s-token" $name) | dig "data" "token" (randAlphaNum 48 | b64enc) | quote }}
{{- end }}
{{- if not (or .Values.store.url .Values.store.claim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}-store
  annotations: { helm.sh/resource-policy: keep }
spec:
  accessModes: [ReadWriteMany]
  {{- with .Values.store.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: { storage: {{ quote .Values.store.size }} }
{{- end }}
