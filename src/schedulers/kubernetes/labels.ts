// The node labels that the kubelet sets: https://kubernetes.io/docs/reference/labels-annotations-taints/

export const OS_LABEL = 'kubernetes.io/os';
export const ARCHITECTURE_LABEL = 'kubernetes.io/arch';
export const BUILD_LABEL = 'node.kubernetes.io/windows-build';
