{{- $name := include "mr.name" . }}
{{- $database := .Values.database }}
{{- if regexMatch "://[^/]*:[^/]*@|password=" $database.url }}
{{- fail "take the password out of database.url, and put it in the Secret that database.passwordSecret names" }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-rm
spec:
  clusterIP: None
  # Nodes find the leader themselves, and need every RM's name for that.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/instance: {{ quote .Release.Name }}
    app.kubernetes.io/component: mr-rm
  ports:
    - { name: grpc, port: 8032 }
    - { name: http, port: 8088 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}-rm
spec:
  serviceName: {{ $name }}-rm
  replicas: {{ include "mr.rms" . }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: &labels
      app.kubernetes.io/instance: {{ quote .Release.Name }}
      app.kubernetes.io/component: mr-rm
  template:
    metadata:
      labels: *labels
      annotations:
        checksum/settings: {{ sha256sum .Values.rm.config | quote }}
    spec:
      {{- include "mr.pod" . | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: { matchLabels: *labels }
      # With fsGroup, Kubernetes would open every user's uploads to the tasks' group.
      initContainers:
        - name: folders
          {{- include "mr.image" . | nindent 10 }}
          command:
            - sh
            - -ec
            - |
              install -d -o mr-rm -g mr -m 700 /var/lib/mr/rm
              [ "$(stat -c %U /var/lib/mr/store)" = mr-rm ] || install -d -o mr-rm -g mr -m 2770 /var/lib/mr/store
          securityContext: { runAsUser: 0, allowPrivilegeEscalation: false }
          volumeMounts: &mounts
            {{- include "mr.mounts" . | nindent 12 }}
            - { name: state, mountPath: /var/lib/mr/rm }
            {{- if $database.authoritySecret }}
            - { name: authority, mountPath: /etc/mr-database, readOnly: true }
            {{- end }}
      containers:
        - name: rm
          {{- include "mr.image" . | nindent 10 }}
          command: [mr-rm, --listen, "0.0.0.0:8032", --http, "0.0.0.0:8088", --config, /etc/mr-settings/rm.toml,
                    --state-dir, /var/lib/mr/rm, --store, {{ .Values.store.url | default "/var/lib/mr/store" | quote }},
                    -D, "mr.web.url=http://$(POD_NAME).{{ $name }}-rm.{{ .Release.Namespace }}.svc:8088"]
          {{- include "mr.environment" . | nindent 10 }}
            - name: POD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            {{- with $database.url }}
            {{- $authority := printf "%ssslrootcert=/etc/mr-database/ca.crt" (ternary "&" "?" (contains "?" .)) }}
            - { name: MR_STATE, value: {{ print . (ternary "" $authority (empty $database.authoritySecret)) | quote }} }
            {{- end }}
            {{- with $database.passwordSecret }}
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: { name: {{ quote . }}, key: password }
            {{- end }}
          ports:
            - { name: grpc, containerPort: 8032 }
            - { name: http, containerPort: 8088 }
          # A standby is healthy too.
          startupProbe: { exec: &health { command: [mr-client, health, "127.0.0.1:8032"] }, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 150 }
          readinessProbe: { exec: *health, timeoutSeconds: 5 }
          livenessProbe: { exec: *health, timeoutSeconds: 5, failureThreshold: 6 }
          resources: {{ toJson .Values.rm.resources }}
          securityContext:
            runAsUser: 10001
            runAsGroup: 10000
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts: *mounts
      volumes:
        {{- include "mr.volumes" . | nindent 8 }}
        {{- with $database.authoritySecret }}
        - name: authority
          secret: { secretName: {{ quote . }} }
        {{- end }}
  {{- if $database.url }}
        - { name: state, emptyDir: {} }
  {{- else }}
  volumeClaimTemplates:
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.rm.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ quote .Values.rm.size }} }
  {{- end }}
