{{- $uninstalls := .Values.uninstall.enabled -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kubenet-agent
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "kubenet.selector" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "kubenet.selector" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      {{- /* A node that still has pods must not hold up the removal from the others. */}}
      maxUnavailable: {{ ternary "100%" .Values.maxUnavailable $uninstalls }}
  template:
    metadata:
      labels:
        {{- include "kubenet.labels" .Values.podLabels | nindent 8 }}
      {{- with merge (include "kubenet.patchAnnotations" . | fromYaml) (.Values.podAnnotations | default dict) }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      hostNetwork: true
      terminationGracePeriodSeconds: 10
      {{- range $key, $value := pick .Values "priorityClassName" "nodeSelector" "affinity" "tolerations" }}
      {{- with $value }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- include (ternary "kubenet.uninstallPod" "kubenet.agentPod" $uninstalls) . | nindent 6 }}
