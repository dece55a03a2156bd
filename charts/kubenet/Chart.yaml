apiVersion: v2
name: kubenet
description: The pod network of a Kubernetes node in one CNI plugin
version: 0.1.0
appVersion: 0.1.0
keywords: [cni, network, networkpolicy]
