{{- $name := include "mr.name" . }}
{{- $nodes := .Values.nodes }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-nm
spec:
  {{- if not $nodes.autoscaling.enabled }}
  replicas: {{ int $nodes.replicas }}
  {{- end }}
  selector:
    matchLabels: &labels
      app.kubernetes.io/instance: {{ quote .Release.Name }}
      app.kubernetes.io/component: mr-nm
  template:
    metadata:
      labels: *labels
      annotations:
        checksum/settings: {{ sha256sum $nodes.config | quote }}
    spec:
      {{- include "mr.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $nodes.drainSeconds 15 }}
      nodeSelector: {{ toJson $nodes.nodeSelector }}
      tolerations: {{ toJson $nodes.tolerations }}
      containers:
        - name: nm
          {{- include "mr.image" . | nindent 10 }}
          command: [mr-nm, --listen, "0.0.0.0:8041", --http, "0.0.0.0:8042", --advertise, $(POD_IP), --config, /etc/mr-settings/nm.toml,
                    --work-dir, /var/lib/mr/nodes/work, --run-as, mr-task, --run-as-range, 20000-29999]
          {{- include "mr.environment" . | nindent 10 }}
            - name: POD_IP
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
          ports:
            - { name: grpc, containerPort: 8041 }
            - { name: http, containerPort: 8042 }
          # It is ready once it has registered. While it waits for an RM, a restart would not help.
          readinessProbe: { exec: { command: [mr-client, health, "127.0.0.1:8041"] }, periodSeconds: 5, timeoutSeconds: 5 }
          lifecycle:
            preStop:
              exec:
                command:
                  - sh
                  - -c
                  - |
                    case $POD_IP in *:*) host="[$POD_IP]" ;; *) host=$POD_IP ;; esac
                    timeout {{ int $nodes.drainSeconds }} mr-client drain --until-restart "$host:8041"
          resources: {{ toJson $nodes.resources }}
          # It is root so that it can run each job as a user of its own.
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL], add: [CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID, SETUID] }
          volumeMounts:
            {{- include "mr.mounts" . | nindent 12 }}
            - { name: work, mountPath: /var/lib/mr/nodes }
      volumes:
        {{- include "mr.volumes" . | nindent 8 }}
        - { name: work, emptyDir: {} }
{{- with $nodes.autoscaling }}
{{- if .enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}-nm
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ $name }}-nm }
  minReplicas: {{ int .minReplicas }}
  maxReplicas: {{ int .maxReplicas }}
  metrics:
    - type: External
      external:
        metric: { name: mr_rm_demand }
        target: { type: AverageValue, averageValue: {{ quote .containersPerNode }} }
{{- end }}
{{- end }}
