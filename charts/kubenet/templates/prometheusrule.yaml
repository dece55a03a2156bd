{{- if and .Values.monitoring.alerts.enabled (not .Values.uninstall.enabled) }}
{{- $group := first (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- $rules := dict }}
{{- range $group.rules }}
{{- $_ := set $rules .alert . }}
{{- end }}
{{- range .Values.monitoring.alerts.disabled }}
{{- if not (hasKey $rules .) }}
{{- fail (printf "monitoring.alerts.disabled names %q, which is none of %s" . (keys $rules | sortAlpha | join ", ")) }}
{{- end }}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: kubenet
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "kubenet.labels" .Values.monitoring.alerts.labels | nindent 4 }}
spec:
  groups:
    - name: {{ $group.name }}
      rules:
        {{- range $group.rules }}
        {{- if not (has .alert $.Values.monitoring.alerts.disabled) }}
        {{- list . | toYaml | nindent 8 }}
        {{- end }}
        {{- end }}
{{- end }}
