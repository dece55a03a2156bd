apiVersion: v2
name: kubenet
description: The pod network of a Kubernetes node in one CNI plugin
version: 0.2.0
appVersion: 0.2.0
keywords: [cni, network, networkpolicy]
