export const CONFIG = 'image-placement.config.yaml';

/** Its tasks use the host's network, since the engines have no bridge. */
export const stackOf = (images: Record<string, string>) => `version: '3.8'
services:
${Object.entries(images)
  .map(([name, image]) => `  ${name}:\n    image: ${image}\n    networks: [host]\n    deploy: { mode: global }\n`)
  .join('')}networks:
  host: { external: true }
`;

export const deploymentOf = (name: string, image: string) => `apiVersion: apps/v1
kind: Deployment
metadata:
  name: ${name}
spec:
  selector:
    matchLabels: { app: ${name} }
  template:
    metadata:
      labels: { app: ${name} }
    spec:
      containers:
        - name: main
          image: ${image}
`;

export const hookOf = (image: string) => `apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  annotations: { helm.sh/hook: pre-install }
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{ name: main, image: "${image}" }]
`;

export const chartOf = (template: string, image: string) => ({
  'chart/Chart.yaml': 'apiVersion: v2\nname: shop\nversion: 1.0.0\n',
  'chart/values.yaml': `image: ${image}\n`,
  'chart/templates/app.yaml': template,
});

/** The architectures that a pod template's first term requires. */
export function architecturesOf(workload: any) {
  const required = workload.spec.template.spec.affinity?.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution;
  return required?.nodeSelectorTerms[0].matchExpressions.find(({ key }: any) => key === 'kubernetes.io/arch').values;
}
