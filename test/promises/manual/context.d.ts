// What the manual's fragments use and do not define.
import type Dockerode from 'dockerode';
import type * as sdk from 'image-placement';

type Service = Dockerode.ServiceSpec & { Name: string; TaskTemplate: { ContainerSpec: { Image: string } } };

declare global {
  interface V1Deployment {
    apiVersion?: string;
    kind?: string;
    metadata?: { name?: string; namespace?: string };
    spec?: { template: { spec?: { containers: { name: string; image?: string }[] } } };
  }
  namespace Docker {
    type ServiceSpec = Dockerode.ServiceSpec;
  }

  const docker: Dockerode, edgeEngine: Dockerode;
  const app: { post(path: string, handler: (request: any, response: any) => unknown): void };
  const apps: any, appsApi: any, coreApi: any;
  const askForLogin: (image: string | undefined) => void;
  const readFile: typeof import('node:fs/promises').readFile;

  const spec: Service, service: Service, serviceSpec: Service, fresh: Service, specs: Service[];
  const deployment: V1Deployment, object: V1Deployment, farm: V1Deployment;
  /** A database in the manual of 1.1.0, and later the cluster to ask. */
  const cluster: V1Deployment & sdk.Cluster;
  const kubeConfig: Parameters<typeof sdk.kubernetesCluster>[0];
  const Docker: typeof Dockerode;
  const wanted: Service & V1Deployment & { metadata: { name: string } };
  const image: string, manifests: string, namespace: string, text: string, token: string;
  const nodes: Awaited<ReturnType<Dockerode['listNodes']>>;

  const options: { sources: sdk.RegistryClient[]; fallback: { platforms: string[] } };
  const placed: sdk.Placed<Service>;
  /** A client on most pages, and a test registry on the page about testing. */
  const registry: sdk.RegistryClient & import('image-placement/testing').TestRegistry;
}
