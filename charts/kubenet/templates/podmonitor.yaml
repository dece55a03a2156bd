{{- if and .Values.monitoring.podMonitor.enabled (not .Values.uninstall.enabled) }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: kubenet-agent
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "kubenet.labels" .Values.monitoring.podMonitor.labels | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "kubenet.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.monitoring.podMonitor.interval }}
      {{- /* The alerts and the dashboard know the agents by this job, and a node by its instance. */}}
      relabelings:
        - {action: replace, targetLabel: job, replacement: kubenet}
        - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_node_name]}
{{- end }}
