# A namespace opts in with this label.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels:
    image-placement: enabled
---
# Only a namespace with private images needs this. It lets the webhook get any Secret there by name, but list none.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: image-placement-pull-secrets
  namespace: shop
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: image-placement-pull-secrets
subjects:
  - kind: ServiceAccount
    name: webhook
    namespace: image-placement
