std_msgs/Header header
AckermannDrive drive
