from matheval_ray.cli import main

main()
