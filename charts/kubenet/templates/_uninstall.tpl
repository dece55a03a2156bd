{{/*
This pod takes the agent's place in its DaemonSet, so it starts only once the agent has stopped. The kubelet repeats the
init container until it succeeds, and the pod is ready when the node is clean.
*/}}
{{- define "kubenet.uninstallPod" -}}
automountServiceAccountToken: false
initContainers:
  - name: uninstall
    {{- include "kubenet.image" . | nindent 4 }}
    command: [kubenetctl, uninstall{{ if .Values.uninstall.force }}, --force{{ end }}]
    {{- include "kubenet.privileged" . | nindent 4 }}
    volumeMounts:
      {{- include "kubenet.nodeMounts" . | nindent 6 }}
containers:
  - name: done
    {{- include "kubenet.image" . | nindent 4 }}
    command: [kubenetctl, pause]
volumes:
  {{- include "kubenet.nodeVolumes" . | nindent 2 }}
{{- end }}
