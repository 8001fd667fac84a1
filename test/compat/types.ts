// Compiled, never run: each library's types go in, and exactly the same types come out, with no cast.
// run.sh also compiles a copy of this file with client-node 1 and @types/dockerode 3.3.
import type * as k8s from '@kubernetes/client-node';
import type { ApiObject } from 'cdk8s';
import type Docker from 'dockerode';
import {
  type RegistryClient,
  audit,
  checkKubernetesNodes,
  checkSwarmNodes,
  deployService,
  engineSource,
  findImages,
  kubernetesCluster,
  placeService,
  placeServiceSync,
  placeWorkload,
  placeWorkloadSync,
  pullSecretCredentials,
  resolveImages,
  swarmCluster,
  windowsRuntimeClass,
} from 'image-placement';

/** Unlike assignability, this tells a type from `any` and from its own subtypes. */
type Same<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
declare function sameType<A, B>(actual: A, expected: B): Same<A, B>;
declare function some<T>(): T;

export async function everyKubernetesKind(): Promise<true[]> {
  return [
    sameType((await placeWorkload(some<k8s.V1PodSpec>())).spec, some<k8s.V1PodSpec>()),
    sameType((await placeWorkload(some<k8s.V1Pod>())).spec, some<k8s.V1Pod>()),
    sameType((await placeWorkload(some<k8s.V1PodTemplate>())).spec, some<k8s.V1PodTemplate>()),
    sameType((await placeWorkload(some<k8s.V1Deployment>())).spec, some<k8s.V1Deployment>()),
    sameType((await placeWorkload(some<k8s.V1StatefulSet>())).spec, some<k8s.V1StatefulSet>()),
    sameType((await placeWorkload(some<k8s.V1DaemonSet>())).spec, some<k8s.V1DaemonSet>()),
    sameType((await placeWorkload(some<k8s.V1ReplicaSet>())).spec, some<k8s.V1ReplicaSet>()),
    sameType((await placeWorkload(some<k8s.V1ReplicationController>())).spec, some<k8s.V1ReplicationController>()),
    sameType((await placeWorkload(some<k8s.V1Job>())).spec, some<k8s.V1Job>()),
    sameType((await placeWorkload(some<k8s.V1CronJob>())).spec, some<k8s.V1CronJob>()),
    sameType((await placeWorkload(some<k8s.V1DeploymentList>())).spec, some<k8s.V1DeploymentList>()),
    sameType((await placeWorkload(some<k8s.V1Service>())).spec, some<k8s.V1Service>()),
    sameType((await placeWorkload(some<k8s.KubernetesObject>())).spec, some<k8s.KubernetesObject>()),
  ];
}

export async function updateDeployment(
  apis: { apps: k8s.AppsV1Api; core: k8s.CoreV1Api; node: k8s.NodeV1Api },
  deployment: k8s.V1Deployment,
): Promise<void> {
  const target = { name: 'web', namespace: 'default' };
  pullSecretCredentials((await apis.core.listNamespacedSecret(target)).items);
  await apis.node.createRuntimeClass({ body: windowsRuntimeClass('ltsc2022') });

  const placed = await placeWorkload(deployment, {
    previous: await apis.apps.readNamespacedDeployment(target),
    runtimeClasses: (await apis.node.listRuntimeClass()).items,
  });
  checkKubernetesNodes(placed, (await apis.core.listNode()).items);
  await apis.apps.replaceNamespacedDeployment({ ...target, body: placed.spec });
}

export async function withKubernetesCluster(kubeConfig: k8s.KubeConfig, nodes: k8s.V1NodeList): Promise<true[]> {
  const cluster = kubernetesCluster(kubeConfig);
  const objects = some<(k8s.V1Deployment | k8s.V1Secret | k8s.V1ServiceAccount)[]>();
  await audit(cluster);
  await audit(objects, { nodes });
  return [
    sameType((await placeWorkload(some<k8s.V1Deployment>(), { cluster })).spec, some<k8s.V1Deployment>()),
    sameType((await placeWorkload(objects, { cluster, nodes: nodes.items })).spec, objects),
    sameType((await placeWorkload(objects, { nodes, previous: some<k8s.V1DeploymentList>() })).spec, objects),
    sameType((await placeWorkload(objects, { previous: some<k8s.V1Deployment[]>() })).spec, objects),
    sameType((await placeWorkload(some<k8s.V1Job[]>(), { previous: some<k8s.V1Job[]>() })).spec, some<k8s.V1Job[]>()),
    sameType(placeWorkloadSync(objects, { nodes, images: await resolveImages(findImages(objects)) }).spec, objects),
  ];
}

export async function withSwarmCluster(
  docker: Docker,
  spec: Docker.ServiceSpec,
  authconfig?: Docker.AuthConfig,
): Promise<true[]> {
  const cluster = swarmCluster(docker);
  const [listed] = await docker.listServices();
  await audit(cluster);
  await placeService(spec, { previous: await docker.getService('web').inspect(), nodes: await docker.listNodes() });
  return [
    sameType((await deployService(docker, spec, { authconfig })).spec, spec),
    sameType(
      (await deployService(docker, some<Docker.CreateServiceOptions>())).spec,
      some<Docker.CreateServiceOptions>(),
    ),
    sameType((await placeService(spec, { cluster, credentials: authconfig, previous: listed })).spec, spec),
  ];
}

export const throughDockerode = (client: Docker) => engineSource({ client });

export async function updateService(docker: Docker, registry: RegistryClient, spec: Docker.ServiceSpec): Promise<void> {
  const placed = await placeService(spec, { previous: some<Docker.ServiceSpec>() });
  checkSwarmNodes(placed, await docker.listNodes());
  await docker.createService((await registry.authFor('team/web:1')) ?? {}, placed.spec);
}

export async function dockerodeSpecs(): Promise<true[]> {
  return [
    sameType((await placeService(some<Docker.ServiceSpec>())).spec, some<Docker.ServiceSpec>()),
    sameType((await placeService(some<Docker.CreateServiceOptions>())).spec, some<Docker.CreateServiceOptions>()),
  ];
}

export async function synchronousForms(job: k8s.V1Job, service: Docker.ServiceSpec, cdk8s: ApiObject): Promise<true[]> {
  const images = await resolveImages([...findImages(job), ...findImages(service), ...findImages(cdk8s.toJson())]);
  placeWorkloadSync(cdk8s.toJson(), { images });
  return [
    sameType(placeWorkloadSync(job, { images }).spec, job),
    sameType(placeServiceSync(service, { images }).spec, service),
  ];
}

export async function literalsWithLiveSpecs(deployment: k8s.V1Deployment, service: Docker.ServiceSpec): Promise<void> {
  await placeService({ Name: 'web', TaskTemplate: { ContainerSpec: { Image: 'web:1' } } }, { previous: service });
  const template = { spec: { containers: [{ name: 'web', image: 'web:1' }] } };
  await placeWorkload({ apiVersion: 'apps/v1', kind: 'Deployment', spec: { template } }, { previous: deployment });
}

export async function mistakes(deployment: k8s.V1Deployment, service: Docker.ServiceSpec): Promise<void> {
  // @ts-expect-error A Deployment is not a Swarm service.
  await placeService(deployment);
  // @ts-expect-error A Swarm service is not a Kubernetes object.
  await placeWorkload(service);
  // @ts-expect-error The previous object must be of the same kind.
  await placeWorkload(deployment, { previous: service });
  // @ts-expect-error This line proves that sameType can fail.
  sameType(deployment, some<k8s.KubernetesObject>()) satisfies true;
}
