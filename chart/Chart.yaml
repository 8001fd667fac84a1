apiVersion: v2
name: image-placement
description: An admission webhook that keeps each pod off the nodes that cannot run its images.
version: 2.0.0
appVersion: 2.0.0
# Scheduling gates and validating admission policies are stable from this version.
kubeVersion: '>=1.30.0-0'
