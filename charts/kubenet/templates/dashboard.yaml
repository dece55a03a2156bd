{{- if .Values.monitoring.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: kubenet-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "kubenet.labels" .Values.monitoring.dashboard.labels | nindent 4 }}
data:
  kubenet.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
